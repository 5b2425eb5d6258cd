"""Files in and out, and the step from a batch's columns to what a model needs."""
