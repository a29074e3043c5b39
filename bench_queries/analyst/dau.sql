-- Daily active users.
select ts::date d, count(distinct user_id) from events group by 1 order by 1
