"""Child processes, files, locks and gpudoctor's own directories."""
