-- Active users by month of sign-up and months since.
select date_trunc('month', signup_date) cohort, date_diff('month', signup_date, ts::date) age, count(distinct user_id)
from events join users using (user_id)
where ts >= signup_date
group by all
order by all
