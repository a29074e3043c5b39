-- A page of rows sorted by a long string.
-- $skipped = 0 ~ {1..200}
select url, event_id, ts from events order by url, event_id limit 50 offset $skipped
