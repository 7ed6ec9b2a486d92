"""Another tool's estimates and their covariance, as labelled numbers, a table or a model."""
