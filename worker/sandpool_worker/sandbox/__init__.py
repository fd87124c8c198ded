"""What all engines share: the policy, the frame protocol, sizing and the warm pool."""
