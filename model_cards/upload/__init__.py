"""Sending a checkpoint or prepared data to the Hub."""
