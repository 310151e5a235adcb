"""The parser and the evaluator of expressions in studies, `--where` and `--formula`."""
