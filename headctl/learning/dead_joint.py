"""The image Jacobian of a head with a joint that moves nothing."""

from headctl.types import Array


def replace_dead_joint_column(image_jacobian: Array, covariance: Array, dead_joint: int) -> None:
    """Give `dead_joint` a column perpendicular to the other, with zero variance, in place.

    The inverse Jacobian then gives the working joint its least-squares step.
    """
    signs = (1, -1) if dead_joint == 0 else (-1, 1)
    image_jacobian[:, dead_joint] = image_jacobian[::-1, 1 - dead_joint] * signs
    covariance[dead_joint::2] = 0
    covariance[:, dead_joint::2] = 0
