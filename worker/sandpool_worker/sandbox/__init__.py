"""What every engine shares: the policy, the frame protocol and the warm pool."""
