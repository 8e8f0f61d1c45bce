"""Training, saved runs and prediction: the parts that read a config."""
