"""EMMA: Electromagnetic Multi-task Model Assessment."""

__version__ = "0.1.0"
