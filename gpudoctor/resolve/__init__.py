"""Works out what a build would change in an environment. The only place that runs uv."""
