"""From a hospital's files and protocol to what the audit takes."""
