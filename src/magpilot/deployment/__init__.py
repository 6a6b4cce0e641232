"""From a controller to code that a control system can run."""
