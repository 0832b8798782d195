"""Pretraining of `voc-tiny`, the start for users' photos. See docs/model-card.md."""
