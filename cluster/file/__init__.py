"""The cluster file: what it says, what is wrong with it, and where that puts each process."""
