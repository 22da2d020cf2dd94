"""The paper's algorithm, on regions of a grid. It knows no model, and imports no torch."""
