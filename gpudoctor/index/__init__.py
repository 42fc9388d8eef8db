"""Package indexes: pip's and uv's settings, index pages and downloads. The only place that uses HTTP."""
