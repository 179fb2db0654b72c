"""Learning algorithms. They depend only on NumPy and SciPy, and are trained on a scalar distance
or reward."""

from headctl.learning.actor_critic.learner import ActorCritic
from headctl.learning.actor_critic.networks import Network
from headctl.learning.neural_gas.learner import NeuralGas

__all__ = ["ActorCritic", "Network", "NeuralGas"]
