"""Model averaging over subsets of terms."""
