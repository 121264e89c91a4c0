"""Sensory-motor HMMs, which recognize and generate behaviour."""
