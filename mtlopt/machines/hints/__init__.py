"""What the diagnosis tries on a stranger's answer."""
