"""Plan, train, average and score comparisons of norms: the `powernorm` command."""
