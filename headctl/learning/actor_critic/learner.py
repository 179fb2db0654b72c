"""The actor-critic of Maehara, Sugisaka and Shibata, "Reinforcement Learning Using a Gauss-Sigmoid
Neural Network", section 4. Equation numbers are the paper's.

One network is both critic and actor: output 0 is the value P(x), and the rest are the action a(x).
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from headctl.learning.actor_critic.networks import Activations, Network
from headctl.learning.serialisation import SerialisableLearner
from headctl.types import Array


class ActionChoice(NamedTuple):
    activations: Activations
    noise: Array  # ã − a(x), before the action is clipped
    action: Array  # ã


class ActorCritic(SerialisableLearner):
    """A temporal-difference (TD) learner, with actions from −1 to 1 and values from 0 to 1.

    `discount` is γ, which the paper does not give. Two defaults depart from it, because they learn
    the hill-car better: the amplitude `noise` is twice the action's limit, where the paper's is
    "small", and the actor's error is multiplied by `actor_gain`, which is α_a / α_p.
    """

    stored_kind = "ActorCritic"
    state: ClassVar = {
        "network": "network",
        "discount": "discount",
        "noise": "noise_amplitude",
        "actor_gain": "actor_gain",
        "rate": "learning_rate_scale",
        "rng": "_rng",
    }

    def __init__(
        self,
        network: Network | dict[str, Any],
        seed: int = 0,
        *,
        discount: float = 0.98,
        noise: float = 2.0,
        actor_gain: float = 3.0,
    ) -> None:
        self.network = network if isinstance(network, Network) else Network(**network)
        self.constructor_arguments = {"network": self.network.constructor_arguments}
        self.discount = discount
        self.noise_amplitude = noise
        self.actor_gain = actor_gain
        self.learning_rate_scale = 1.0  # multiplies every learning rate; decay it to converge
        self._rng = np.random.default_rng(seed)
        # A sigmoid output spans ±0.5.
        self._value_offset = 0.5 if self.network.has_sigmoid_output else 0.0
        self._action_scale = 2.0 if self.network.has_sigmoid_output else 1.0

    def predict_value(self, x: ArrayLike) -> Array:
        """Return P(x) at one state, or at each row of several."""
        return self.network.predict(x)[..., 0] + self._value_offset

    def predict_action(self, x: ArrayLike) -> Array:
        """Return a(x), without exploration noise, at one state or at each row of several."""
        return (self._action_scale * self.network.predict(x)[..., 1:]).clip(-1, 1)

    def draw_noise(self) -> Array:
        """Return exploration noise: the cube of a uniform variate, as in section 5."""
        action_count = len(self.network.output_biases) - 1
        return self.noise_amplitude * self._rng.uniform(-1, 1, action_count) ** 3

    def choose(self, x: ArrayLike, noise: Array | None = None) -> ActionChoice:
        """Return the exploratory action ã = a(x) + `noise`. By default, `noise` is drawn anew."""
        activations = self.network.forward(np.asarray(x, dtype=float))
        if noise is None:
            noise = self.draw_noise()
        action = self._action_scale * activations.outputs[1:] + noise
        return ActionChoice(activations, noise, np.minimum(np.maximum(action, -1), 1))

    def reinforce(
        self, choice: ActionChoice, reward: float, following: ActionChoice | None
    ) -> None:
        """Train on one transition, from `choice` to `following` (None if the episode ended)."""
        outputs = choice.activations.outputs
        next_value = 0.0
        if following is not None:
            next_value = float(following.activations.outputs[0]) + self._value_offset
        # Eq. 8: r̂ = r + γ·P(xₜ) − P(xₜ₋₁).
        td_error = reward + self.discount * next_value - float(outputs[0]) - self._value_offset
        scaled_td_error = self.learning_rate_scale * td_error

        output_errors = np.empty(len(outputs))
        # Eq. 9: ΔP = α_p·r̂.
        output_errors[0] = scaled_td_error
        # Eq. 10: Δa = α_a·(ã − a)·r̂.
        output_errors[1:] = choice.noise * (self.actor_gain * scaled_td_error / self._action_scale)
        if not self.network.has_sigmoid_output:
            # Departure: a linear output that is beyond ±1 is not moved further out, since the
            # clipped action would not change.
            is_saturating = output_errors[1:] * np.trunc(outputs[1:]) > 0
            output_errors[1:][is_saturating] = 0
        self.network.backward(choice.activations, output_errors)
