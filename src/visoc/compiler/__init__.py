"""From a float model and a few pictures to a quantised model that carries its recipe."""
