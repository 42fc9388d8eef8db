"""Holds the MLP as NumPy arrays, for TensorFlow and JAX: its starting values, and its training in float64."""

from __future__ import annotations

from typing import Any, Callable

import numpy

from .runner import LEARNING_RATE, MOMENTUM, STANDARD_MLP, ModelSpec


def make_mlp_arrays(model: ModelSpec) -> tuple[list[Any], Any, Any]:
    """Return an MLP's parameters, a batch of inputs, and their one-hot labels.

    The parameters are the first layer's weights and biases, then the second layer's, and so on.
    """
    shape = STANDARD_MLP if isinstance(model, str) else model
    random = numpy.random.default_rng(0)
    parameters = []
    for in_features, out_features in shape.layers:
        weights = random.uniform(-1, 1, (in_features, out_features)) / in_features**0.5
        biases = random.uniform(-1, 1, (out_features,)) / in_features**0.5
        parameters += [weights.astype("float32"), biases.astype("float32")]

    inputs = random.standard_normal((shape.batch, shape.layer_sizes[0]), dtype="float32")
    class_count = shape.layer_sizes[-1]
    classes = random.integers(class_count, size=shape.batch)
    labels = numpy.eye(class_count, dtype="float32")[classes]
    return parameters, inputs, labels


def compute_logits(parameters: list[Any], inputs: Any, relu: Callable[[Any], Any]) -> Any:
    """Run the MLP forward. This works on the arrays of any framework, given that framework's ReLU."""
    values = inputs @ parameters[0] + parameters[1]
    for index in range(2, len(parameters), 2):
        values = relu(values) @ parameters[index] + parameters[index + 1]
    return values


class NumpyTrainer:
    """Trains an MLP in float64. It shares no kernel with the framework that it checks."""

    def __init__(self, model: ModelSpec) -> None:
        parameters, self._inputs, self._labels = make_mlp_arrays(model)
        self._parameters = [array.astype("float64") for array in parameters]
        self._velocities = [numpy.zeros_like(array) for array in self._parameters]
        self._gradients: list[Any] = []

    def step(self) -> float:
        """Take one step of SGD with momentum, and return the mean cross-entropy."""
        layer_inputs = [self._inputs]

        def relu_and_remember(values: Any) -> Any:
            activations = numpy.maximum(values, 0)
            layer_inputs.append(activations)
            return activations

        logits = compute_logits(self._parameters, self._inputs, relu_and_remember)
        log_probabilities = logits - numpy.log(numpy.exp(logits).sum(1, keepdims=True))
        logits_gradient = (numpy.exp(log_probabilities) - self._labels) / len(logits)
        self._gradients = self._backpropagate(layer_inputs, logits_gradient)

        for parameter, velocity, gradient in zip(self._parameters, self._velocities, self._gradients):
            velocity[...] = MOMENTUM * velocity + gradient
            parameter[...] -= LEARNING_RATE * velocity
        return float(-(log_probabilities * self._labels).sum(1).mean())

    def gradients(self) -> list[Any]:
        return self._gradients

    def _backpropagate(self, layer_inputs: list[Any], output_gradient: Any) -> list[Any]:
        """Return the gradients in the order of the parameters, working from the last layer to the first."""
        layer_weights = self._parameters[::2]
        gradients: list[Any] = []
        for inputs, weights in zip(reversed(layer_inputs), reversed(layer_weights)):
            weights_gradient = inputs.T @ output_gradient
            biases_gradient = output_gradient.sum(0)
            gradients = [weights_gradient, biases_gradient, *gradients]
            relu_was_active = inputs > 0
            output_gradient = (output_gradient @ weights.T) * relu_was_active
        return gradients
