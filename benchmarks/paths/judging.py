"""The other models, and the commands that judge a model or a policy."""
