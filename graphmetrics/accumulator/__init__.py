"""Where states live: on the CPU (`cpu`) or on a provider (`offloader`), shared by the metrics of a group."""
