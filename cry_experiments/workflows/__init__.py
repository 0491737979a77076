"""One file for each command. Each is also a plain function: `cry_experiments.train(...)` and so on."""
