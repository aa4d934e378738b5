"""Games and simulations behind one columnar interface. NumPy only: never imports torch."""
