"""Keras's global state, on which a network's layer names and random weights depend."""

import keras


def reset_keras_state(seed: int) -> None:
    """Reset the counters that name unnamed layers, and seed the initialisers."""
    policy = keras.config.dtype_policy()
    keras.utils.clear_session(free_memory=False)  # also resets the policy
    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(seed)
