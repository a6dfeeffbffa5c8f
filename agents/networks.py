"""The small networks behind the agents, and the ways of making a policy of one."""

import json

import numpy as np


def forward(layers, inputs):
    """A tanh network. Each layer is a matrix whose last row is its bias."""
    for depth, layer in enumerate(layers):
        inputs = np.tanh(inputs) if depth else inputs
        inputs = inputs @ layer[..., :-1, :] + layer[..., -1:, :]
    return inputs


def load(path):
    """Reads a network that train.py wrote, as a function of a batch of observations."""
    saved = json.loads(path.read_text())
    centre, gain = np.array(saved["centre"]), np.array(saved["gain"])
    layers = [np.array(layer) for layer in saved["layers"]]

    def network(observations):
        return forward(layers, (observations.reshape(len(observations), -1) - centre) * gain)

    return network


def epsilon_greedy(network, epsilon):
    """Takes the action with the highest output, or with chance `epsilon` a uniform one."""

    def policy(observations):
        scores = network(observations)
        count = scores.shape[1]
        return (1 - epsilon) * np.eye(count)[scores.argmax(axis=1)] + epsilon / count

    return policy


def gaussian(network, deviation, limit=1.0):
    """Adds Gaussian noise to the squashed output, and scales the action to [-limit, limit]."""

    def policy(observations, rng):
        return limit * np.clip(rng.normal(np.tanh(network(observations)), deviation), -1, 1)

    return policy
