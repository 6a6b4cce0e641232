"""Agents that learn after every single interaction, for machines whose time is dear."""
