"""Fits and validates in processes of their own, and prints what the first process has of it."""

import sys

import torch
from training import Net, loader, monitor, trainer

if __name__ == "__main__":
    torch.set_num_threads(1)
    callback, model = monitor(), Net()
    trainer(callback, devices=2, strategy=sys.argv[1], max_epochs=1).fit(model, loader(), loader())
    trainer(callback, devices=1, strategy=sys.argv[1]).validate(model, loader(), verbose=False)
    print([run["stage"] for run in callback.history], len(callback.explanations))
