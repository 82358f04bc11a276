# Name this under rule_files, and scrape /metrics as the job "frontlist", with the admin key.
groups:
  - name: frontlist
    rules:
      - alert: FrontlistDown
        expr: up{job="frontlist"} == 0
        for: 2m
        labels: {severity: page}
      - alert: FrontlistCannotStore
        expr: frontlist_alarm{alarm="store_unwritable"} == 1
        for: 2m
        labels: {severity: page}
      - alert: FrontlistNotLearning
        expr: frontlist_alarm{alarm=~"learning_stalled|no_clicks|only_clicks|feedback_refused"} == 1
        for: 10m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.alarm }}: the console says more"}
      - alert: FrontlistNeedsALook
        expr: frontlist_alarm{alarm=~"retraining_failed|upkeep_failed|plan_failed|click_rate_falling|no_new_items|feed_failed|embedding_failed"} == 1
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.alarm }}: the console says more"}
      - alert: FrontlistOverloaded
        expr: |
          sum(rate(frontlist_request_seconds_count{status="503"}[5m]))
            > 0.01 * sum(rate(frontlist_request_seconds_count[5m]))
        for: 5m
        labels: {severity: page}
      - alert: FrontlistErasureOverdue
        expr: frontlist_erasure_pending == 1
        for: 6h
        labels: {severity: ticket}
