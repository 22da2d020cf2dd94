"""Calls the model as the validation step did, by record and replay.

One step is recorded: each call of the module or of its first layers, and every matrix that could
be scores. Each way of reading that record is then replayed on three images, and the first that
gives the step's own answers is kept for the run. If none does, the error asks for a `forward_fn`.
"""
