"""Checks that verdicts hold on fresh inputs. docs/accuracy.md has the method."""
