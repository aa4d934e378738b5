"""A Unity game behind Gymnasium's and PettingZoo's interfaces."""
