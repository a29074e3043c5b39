-- A top twenty of whole rows, nested columns included.
-- $n = 20 ~ {5..100}
select * from events order by latency_ms desc, event_id limit $n
