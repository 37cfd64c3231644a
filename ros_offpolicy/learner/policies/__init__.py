"""Policy files: their export, their versions, evaluation and gating."""
