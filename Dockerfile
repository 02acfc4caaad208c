FROM python:3.13-slim AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source
RUN python -m venv --without-pip /opt/valuegrid

# The dependencies have a separate layer, which stays cached when the source changes.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
 && pip --python /opt/valuegrid install --constraint constraints.txt --requirement requirements.txt \
 && cd /opt/valuegrid/lib/python3.13/site-packages \
 && find numba numpy scipy matplotlib mpl_toolkits -type d -name tests -prune -exec rm -r {} +

COPY . .
RUN pip --python /opt/valuegrid install --no-deps --prefix /opt/application .


FROM python:3.13-slim
COPY --from=build /opt/valuegrid /opt/valuegrid
COPY --from=build /opt/application /opt/valuegrid
RUN useradd --create-home --uid 1000 valuegrid
ENV PATH=/opt/valuegrid/bin:$PATH
USER 1000
WORKDIR /home/valuegrid

# Both caches are in the writable home directory, because a different CPU recompiles the kernels.
RUN valuegrid compile \
 && python -c "import matplotlib.font_manager" \
 && mkdir -p .local/share/valuegrid

EXPOSE 8000
ENTRYPOINT ["valuegrid"]
CMD ["serve", "--host", "0.0.0.0"]
