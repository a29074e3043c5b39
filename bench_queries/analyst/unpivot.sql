-- Three measures in long form.
unpivot (
    select country, count(*) events, count(distinct user_id) users, count(revenue) purchases from events group by 1
)
on events, users, purchases into name metric value n
order by country, metric
