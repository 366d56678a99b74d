"""Binary, multiclass and multilabel classification, of samples or of each of their positions."""
