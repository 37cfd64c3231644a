"""The buffer, shares, n-step returns, hindsight and priorities, and the batches that come of them."""
