"""Training, from launching the processes to the last evaluation."""
