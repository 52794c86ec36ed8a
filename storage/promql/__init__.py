"""PromQL, evaluated on whole arrays of series by steps."""
