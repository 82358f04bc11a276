"""State that learns from each event and forgets with time. Arrays only.

Time here is event time: "now" is the latest event learned. A state is therefore a function of
its events alone, and an outage or a replay of old history erases nothing.
"""
