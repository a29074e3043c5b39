-- Sessions by their number of events. A long gap starts a new one.
-- $gap = 30 ~ {10..120}
with g as (
    select
        user_id, ts, event_id,
        coalesce(ts - lag(ts) over (partition by user_id order by ts, event_id) > interval $gap minute, true)::int new
    from events
    where user_id is not null
), s as (
    select user_id, sum(new) over (partition by user_id order by ts, event_id) sid from g
)
select n, count(*) from (select user_id, sid, count(*) n from s group by all) group by 1 order by 1
