"""Reading users' files, and writing ours so that a crash leaves nothing half done."""
