"""The learner, environment and policy nodes. They only wire parts together."""
