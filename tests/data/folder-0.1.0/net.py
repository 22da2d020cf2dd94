"""The model of this folder's results. Their fingerprint covers these bytes: do not edit."""

import os

import torch


class Brightest(torch.nn.Module):
    def forward(self, images):
        return float(os.environ.get("GAIN", 4)) * images.amax((2, 3))


def build():
    return Brightest()
