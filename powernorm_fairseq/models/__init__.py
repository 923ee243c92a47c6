"""Transformers with a choice of norm. They keep the state-dict keys of fairseq's own."""
