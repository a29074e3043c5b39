-- Users who viewed, then filled a cart, then bought.
-- $entry = view ~ {view|search}
with u as (
    select
        user_id,
        min(ts) filter (event_type = '$entry') v,
        min(ts) filter (event_type = 'cart') c,
        min(ts) filter (event_type = 'purchase') p
    from events
    where user_id is not null
    group by 1
)
select count(v) viewed, count(*) filter (c > v) carted, count(*) filter (p > c and c > v) bought from u
