-- Daily active users.
select event_time::date as day, count(distinct user_id) as users from clicks group by day order by day
