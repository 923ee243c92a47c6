"""The fast routines, and the choice among them. These import torch, never fairseq."""
